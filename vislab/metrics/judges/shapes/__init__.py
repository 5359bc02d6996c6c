"""The judges of Shapes2D and Objects2D, which know what those datasets draw."""
