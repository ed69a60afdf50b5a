"""The windows that open over the workbench."""
