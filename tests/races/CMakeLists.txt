if(NOT TARGET rdmx-sim)
    return()
endif()

rdmx_test_program(races buffer.c fence.c main.c release.c versions.c LIBS rdmx)
target_include_directories(races PRIVATE ${PROJECT_SOURCE_DIR}/examples)

foreach(race versions fence buffer release)
    foreach(backend verbs mlx5)
        rdmx_test(races.${race}.${backend} ON host LABELS simulator
            COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/seeds.sh
                $<TARGET_FILE:rdmx-sim> $<TARGET_FILE:races> ${race} ${backend})
    endforeach()
endforeach()
