# The name of the default recipe. Its settings are the classes' defaults, so naming it changes nothing.
{}
