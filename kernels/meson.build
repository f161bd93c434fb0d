kernel_sources = files()
isa_objects = []
