# Builds lowtri into any tree that holds ggml, with no change to it:
#
#     cmake -DCMAKE_PROJECT_INCLUDE=/path/to/lowtri/ggml.cmake ...
#
# CMake reads this after each project(). Once the whole tree is configured, every target that
# compiles ggml-cpu.c gets the sources in hook/, and that file's call of ggml's attention goes there.
# So does its softmax, which the hook only watches.
include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.19)
  message(FATAL_ERROR "lowtri: ggml.cmake needs CMake 3.19, and this is ${CMAKE_VERSION}")
endif()
if(NOT EXISTS "${CMAKE_CURRENT_LIST_DIR}/lowtri-config.cmake")
  message(FATAL_ERROR "lowtri: this ggml.cmake has no built library beside it. "
    "Use the one that `./run llama.cpp --cmake` or `python -m lowtri.ggml` prints.")
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.19)

function(_lowtri_targets_under folder result)
  get_property(targets DIRECTORY "${folder}" PROPERTY BUILDSYSTEM_TARGETS)
  get_property(children DIRECTORY "${folder}" PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    _lowtri_targets_under("${child}" more)
    list(APPEND targets ${more})
  endforeach()
  set(${result} "${targets}" PARENT_SCOPE)
endfunction()

# Sets `definitions` to what this ggml offers, or stops if the hook does not fit it.
function(_lowtri_examine caller sources lowtri_headers)
  get_filename_component(cpu "${caller}" DIRECTORY)
  set(public "${cpu}/../../include")
  set(changed "lowtri: the interface of ggml has changed, so this lowtri cannot be built into it")
  set(watched "${caller}" "${cpu}/ops.h" "${cpu}/ggml-cpu-impl.h" "${public}/ggml.h")
  set(text "")
  foreach(file IN LISTS watched)
    if(NOT EXISTS "${file}")
      message(FATAL_ERROR "${changed}: there is no ${file}")
    endif()
    file(READ "${file}" more)
    string(APPEND text "${more}")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${watched})

  file(STRINGS "${caller}" calls REGEX "^[ \t]*ggml_compute_forward_flash_attn_ext *\\(")
  if(NOT calls)
    message(FATAL_ERROR "${changed}: ${caller} does not call ggml_compute_forward_flash_attn_ext")
  endif()

  set(features KV_ROWS FP8 USE_REF)
  set(signs "ggml_flash_attn_ext_rows" "GGML_TYPE_F8_E4M3" "bool +use_ref")
  set(definitions "")
  foreach(feature sign IN ZIP_LISTS features signs)
    if(text MATCHES "${sign}")
      list(APPEND definitions -DLOWTRI_GGML_HAS_${feature}=1)
    else()
      list(APPEND definitions -DLOWTRI_GGML_HAS_${feature}=0)
    endif()
  endforeach()
  set(definitions "${definitions}" PARENT_SCOPE)

  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  try_compile(LOWTRI_FITS_GGML "${CMAKE_BINARY_DIR}/lowtri" SOURCES ${sources}
    CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${public};${cpu}/..;${cpu};${lowtri_headers}"
    COMPILE_DEFINITIONS ${definitions} C_STANDARD 11 OUTPUT_VARIABLE output)
  if(NOT LOWTRI_FITS_GGML)
    message(FATAL_ERROR "${changed}. The compiler said:\n${output}")
  endif()
endfunction()

# Windows finds a DLL beside the program, in the build and once it is installed.
function(_lowtri_place_dll target dll)
  get_property(folder TARGET ${target} PROPERTY RUNTIME_OUTPUT_DIRECTORY)
  if(NOT folder)
    set(folder "${CMAKE_BINARY_DIR}")
  endif()
  get_property(is_multi_config GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  set(folders "${folder}")
  if(is_multi_config)
    list(TRANSFORM CMAKE_CONFIGURATION_TYPES PREPEND "${folder}/" OUTPUT_VARIABLE folders)
  endif()
  get_filename_component(name "${dll}" NAME)
  foreach(folder IN LISTS folders)
    configure_file("${dll}" "${folder}/${name}" COPYONLY)
  endforeach()
  install(FILES "${dll}" TYPE BIN)
endfunction()

# By file rather than by target, so that the tree may export its own. The library stays private to
# this ggml if it is static, and is found where it stands if it is shared.
function(_lowtri_link target library)
  get_property(file TARGET ${library} PROPERTY IMPORTED_LOCATION)
  get_property(needs TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
  if(WIN32)
    _lowtri_place_dll(${target} "${file}")
    get_property(file TARGET ${library} PROPERTY IMPORTED_IMPLIB)
  elseif(library STREQUAL "lowtri::shared")
    get_filename_component(folder "${file}" DIRECTORY)
    target_link_options(${target} PUBLIC "LINKER:-rpath,${folder}")
  elseif(NOT APPLE)
    target_link_options(${target} PRIVATE "LINKER:--exclude-libs,liblowtri.a")
  endif()
  target_link_libraries(${target} PRIVATE "${file}" ${needs})
endfunction()

function(_lowtri_enter_ggml)
  include("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/lowtri-config.cmake")
  # The static library needs hwloc and json-c, which only Linux has on the linker's default path.
  set(library lowtri::shared)
  if(NOT TARGET lowtri::shared OR (TARGET lowtri::static AND NOT WIN32 AND NOT APPLE))
    set(library lowtri::static)
  endif()
  get_property(headers TARGET ${library} PROPERTY INTERFACE_INCLUDE_DIRECTORIES)
  set(sources built_in.c engine.c pieces.c team.c translate.c unfused.c)
  list(TRANSFORM sources PREPEND "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/hook/")

  set(hidden -fvisibility=hidden)
  if(WIN32)
    set(hidden "")
  endif()

  set(examined "")
  set(entered "")
  _lowtri_targets_under("${CMAKE_SOURCE_DIR}" targets)
  foreach(target IN LISTS targets)
    get_property(caller TARGET ${target} PROPERTY SOURCES)
    list(FILTER caller INCLUDE REGEX "(^|/)ggml-cpu\\.c$")
    if(NOT caller)
      continue()
    endif()
    get_property(folder TARGET ${target} PROPERTY SOURCE_DIR)
    get_filename_component(caller "${caller}" ABSOLUTE BASE_DIR "${folder}")
    if(NOT caller STREQUAL examined)
      _lowtri_examine("${caller}" "${sources}" "${headers}")
      set(examined "${caller}")
    endif()

    set_property(SOURCE "${caller}" TARGET_DIRECTORY ${target} APPEND PROPERTY
      COMPILE_DEFINITIONS ggml_compute_forward_flash_attn_ext=lowtri_ggml_flash_attention
      ggml_compute_forward_soft_max=lowtri_ggml_softmax)
    get_filename_component(cpu "${caller}" DIRECTORY)
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target} PROPERTIES
      COMPILE_OPTIONS "${definitions};${hidden}" INCLUDE_DIRECTORIES "${headers};${cpu}")
    target_sources(${target} PRIVATE ${sources})
    _lowtri_link(${target} ${library})
    list(APPEND entered ${target})
  endforeach()

  if(NOT entered)
    message(FATAL_ERROR "lowtri: this build compiles no ggml-cpu.c. It uses a prebuilt ggml, or has "
      "GGML_CPU off, or the interface of ggml has changed.")
  endif()
  list(JOIN entered ", " entered)
  message(STATUS "lowtri: built into ${entered}")
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _lowtri_enter_ggml)
cmake_policy(POP)
