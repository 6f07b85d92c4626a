files_sources = files('classes.cpp', 'together.cpp')
files_needs = []
