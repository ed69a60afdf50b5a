"""What the keys do. The keymap names these functions; each takes the workbench."""
