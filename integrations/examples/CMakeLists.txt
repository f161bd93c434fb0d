cmake_minimum_required(VERSION 3.16)
project(generate C)

find_package(lowtri 0.1 REQUIRED)
find_package(OpenMP REQUIRED)

add_executable(generate generate.c)
target_link_libraries(generate lowtri::lowtri OpenMP::OpenMP_C m)

if(TARGET lowtri::static)
  add_executable(generate-static generate.c)
  target_link_libraries(generate-static lowtri::static OpenMP::OpenMP_C m)
endif()
