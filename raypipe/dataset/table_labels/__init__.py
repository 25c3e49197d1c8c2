"""The labels of a table, which are its categorical inputs and its classes: their vocabularies and their codes."""
