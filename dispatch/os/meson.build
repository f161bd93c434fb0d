# The headers here are the interface, and each system has a folder that implements it.
os_sources = files(
  'linux/clock.c',
  'linux/cpu.c',
  'linux/features.c',
  'linux/files.c',
  'linux/memory.c',
  'linux/quota.c',
  'linux/thread.c',
)
