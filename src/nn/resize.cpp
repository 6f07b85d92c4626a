// Resizing.
