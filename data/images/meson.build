images_sources = files()
images_needs = []
