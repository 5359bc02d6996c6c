"""The judges of Shapes2D and of the generated scenes, which know what those datasets draw."""
