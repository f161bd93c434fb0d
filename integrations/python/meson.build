python = import('python').find_installation(pure: false)
install_package = get_option('python')

subdir('lowtri')
