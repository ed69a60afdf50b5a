"""The widgets of the workbench, one file each."""
