# The manual is installed in the shape that it has here, so that its links hold.
file(GLOB front_pages ${PROJECT_SOURCE_DIR}/*.md)
install(FILES ${front_pages} TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC
    PATTERN CMakeLists.txt EXCLUDE
    PATTERN man EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/bench/model/published.csv
    DESTINATION ${CMAKE_INSTALL_DOCDIR}/bench/model)

if(RDMX_TOOLS)
    install(DIRECTORY man/ DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
