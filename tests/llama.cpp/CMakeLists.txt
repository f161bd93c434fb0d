# A program that holds ggml and knows nothing of lowtri.
cmake_minimum_required(VERSION 3.14)
project(check_nodes C CXX)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")
add_subdirectory("${GGML_TREE}" ggml)
add_executable(check_nodes check_nodes.c)
target_link_libraries(check_nodes PRIVATE ggml m)
