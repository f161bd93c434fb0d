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

# Only the tools link these.
os_tool_sources = files('linux/tool_console.c', 'linux/tool_files.c', 'linux/tool_system.c')
