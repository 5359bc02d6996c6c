"""Rendering scenes and clips, in the layouts of Shapes3D and Kubric."""
