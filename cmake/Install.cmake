# `cmake --install`, and `cpack` for a .deb and a .tar.gz.

include(GNUInstallDirs)

install(TARGETS trainplan)
if(TARGET trainplan-verify)
  install(TARGETS trainplan-verify)
endif()
install(DIRECTORY schemas configs DESTINATION ${CMAKE_INSTALL_DATADIR}/trainplan)
install(PROGRAMS scripts/launch-example DESTINATION ${CMAKE_INSTALL_DATADIR}/trainplan)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC PATTERN *.1 EXCLUDE)
install(FILES docs/trainplan.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES scripts/completions/trainplan.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME trainplan)
install(FILES scripts/completions/_trainplan DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The trainplan developers")
set(CPACK_PACKAGE_FILE_NAME trainplan-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# Only trainplan-verify has shared libraries to depend on.
if(TARGET trainplan-verify OR NOT TRAINPLAN_STATIC)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
include(CPack)
