# Run by CPack. Adds to the .deb what lets the shell, the loader and pkg-config find Tutti under its own name.
# RCCL's and NCCL's names stay in /opt/tutti.

set(root ${CPACK_TEMPORARY_DIRECTORY})
file(MAKE_DIRECTORY ${root}/usr/bin ${root}/usr/lib/pkgconfig)
foreach(file bin/tutti lib/libtutti.so.${CPACK_PACKAGE_VERSION_MAJOR})
  if(EXISTS ${root}/opt/tutti/${file})
    file(CREATE_LINK ../../opt/tutti/${file} ${root}/usr/${file} SYMBOLIC)
  endif()
endforeach()

file(READ ${root}/opt/tutti/lib/pkgconfig/tutti.pc text)
string(REPLACE "{pcfiledir}/../.." "{pcfiledir}/../../../opt/tutti" text "${text}")
file(WRITE ${root}/usr/lib/pkgconfig/tutti.pc "${text}")
