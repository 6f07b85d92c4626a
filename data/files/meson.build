files_sources = files()
files_needs = []
