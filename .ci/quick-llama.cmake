# A toolchain file that builds the tested release of llama.cpp several times sooner. It lowers
# optimisation, and joins the sources of a library so that their templates are instantiated once.
include_guard(GLOBAL)
# One name for each compiler and no flags from outside, so that ccache finds the builds alike.
set(ENV{CC} cc)
set(ENV{CXX} c++)
set(CMAKE_C_FLAGS "" CACHE STRING "")
set(CMAKE_CXX_FLAGS "" CACHE STRING "")
set(CMAKE_C_FLAGS_RELEASE "-O1 -DNDEBUG" CACHE STRING "")
set(CMAKE_CXX_FLAGS_RELEASE "-DNDEBUG" CACHE STRING "")
if(SKBUILD) # llama-cpp-python needs neither for text
  set(LLAMA_BUILD_COMMON OFF)
  set(LLAVA_BUILD OFF)
endif()

# All but those that match `clashing`, which reuse a private name.
function(join_sources target clashing)
  if(NOT TARGET ${target})
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 64)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    get_filename_component(source "${source}" ABSOLUTE BASE_DIR "${folder}")
    set(is_apart OFF)
    if(source MATCHES "/(${clashing})\\.cpp$")
      set(is_apart ON)
    endif()
    set_source_files_properties("${source}" TARGET_DIRECTORY ${target} PROPERTIES
      SKIP_UNITY_BUILD_INCLUSION ${is_apart})
  endforeach()
endfunction()

function(optimise target)
  if(TARGET ${target})
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
endfunction()

cmake_language(DEFER CALL optimise ggml-cpu)
cmake_language(DEFER CALL join_sources llama "llama-kv-cache-dsv4")
cmake_language(DEFER CALL join_sources llama-common "chat|hf-cache|json|json-schema|preset|jinja/[a-z]+")
