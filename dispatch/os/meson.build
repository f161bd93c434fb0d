# The headers here are the interface, and each system has a folder that implements it. Linux and
# macOS share posix/.
folder = system == 'darwin' ? 'macos' : system
family = system == 'windows' ? 'windows' : 'posix'

os_sources = files(
  'writing.c',
  family / 'clock.c',
  family / 'files.c',
  family / 'memory.c',
  family / 'writing.c',
  folder / 'cpu.c',
  folder / 'environment.c',
  folder / 'thread.c',
  host_machine.cpu_family() == 'x86_64' ? 'x86_features.c' : folder / 'features.c',
)
os_sources += family == 'posix' ? files('posix/thread.c') : []
os_sources += system == 'linux' ? files('linux/quota.c') : []

# Only the tools link these.
os_tool_sources = files('tool_status.c', family / 'tool_console.c', folder / 'tool_system.c')
