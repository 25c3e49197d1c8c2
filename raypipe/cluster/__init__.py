"""Starting and joining Ray. This is the only package that may use private parts of Ray."""
