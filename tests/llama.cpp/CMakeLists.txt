# A program that holds ggml and knows nothing of lowtri.
cmake_minimum_required(VERSION 3.14)
project(check_nodes C CXX)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")
add_subdirectory("${GGML_TREE}" ggml)
foreach(program check_nodes softmax)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE ggml m)
endforeach()
