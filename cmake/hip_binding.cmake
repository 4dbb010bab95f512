# On the amd back end, the libraries and the tutti command do not link the HIP runtime. They find it at its
# first use: see src/backend/hip/binding.hpp.

add_library(tutti_hip_binding OBJECT src/backend/hip/binding.cpp src/backend/hip/forwarders.cpp)
target_include_directories(tutti_hip_binding PRIVATE src)
target_link_libraries(tutti_hip_binding PRIVATE tutti_headers tutti_library_fmt ${CMAKE_DL_LIBS})
target_compile_definitions(tutti_hip_binding PRIVATE TUTTI_HIP_FOLDER="$<TARGET_FILE_DIR:hip::amdhip64>")
set_target_properties(tutti_hip_binding PROPERTIES UNITY_BUILD OFF CXX_VISIBILITY_PRESET hidden)

# HIP_RUNTIME_LIBRARY keeps CMake from adding the runtime to a target with HIP code.
function(tutti_bind_hip_late target)
  target_link_libraries(${target} PRIVATE tutti_hip_binding)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX HIP_RUNTIME_LIBRARY None)
  if(NOT TUTTI_SANITIZE)  # clang leaves a sanitizer's functions for the program to define
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

set_target_properties(tutti_core PROPERTIES HIP_RUNTIME_LIBRARY None)
foreach(library tutti tutti_drop_in)
  tutti_bind_hip_late(${library})
  target_link_libraries(${library} INTERFACE $<BUILD_INTERFACE:hip::host>)  # for programs that call HIP themselves
endforeach()
