"""The public functions and result classes: they check arguments and join the layers below."""
