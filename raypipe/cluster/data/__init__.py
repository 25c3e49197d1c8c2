"""The shells around Ray Data: the stages of a command, the blocks in the object store, and windowing."""
