checkpoint_sources = files()
