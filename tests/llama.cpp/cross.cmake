# What scripts/llama-cross.sh adds to llama.cpp's ggml. To compile sooner, only the parts where the
# checks spend their time are optimised, and none for macOS, where nothing runs.
if(NOT APPLE)
  add_compile_options(-O2 -DNDEBUG)
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}"
    CALL target_compile_options test-backend-ops PRIVATE -O1)
endif()
# MinGW-w64 10 declares these for processes alone. Those for threads are the same.
if(WIN32)
  foreach(name STATE CURRENT_VERSION EXECUTION_SPEED)
    add_compile_definitions(THREAD_POWER_THROTTLING_${name}=PROCESS_POWER_THROTTLING_${name})
  endforeach()
endif()
add_executable(check_nodes "${CMAKE_CURRENT_LIST_DIR}/check_nodes.c")
target_link_libraries(check_nodes PRIVATE ggml m)
