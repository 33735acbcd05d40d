# In your project: add_subdirectory(this_folder), then target_link_libraries(app PRIVATE {{ name }}::static).
# On its own, this folder builds the example.
cmake_minimum_required(VERSION 3.13)
project({{ name }} LANGUAGES C)

add_library({{ name }}::static STATIC IMPORTED GLOBAL)
set_target_properties({{ name }}::static PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/lib{{ name }}.a"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}")
{% if threads > 1 and platform.system == "linux" %}
set_property(TARGET {{ name }}::static PROPERTY INTERFACE_LINK_LIBRARIES pthread)
{% endif %}
{% if shared %}

add_library({{ name }}::shared SHARED IMPORTED GLOBAL)
set_target_properties({{ name }}::shared PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/{{ shared }}"
{% if platform.system == "windows" %}
    IMPORTED_IMPLIB "${CMAKE_CURRENT_LIST_DIR}/{{ name }}.lib"
{% endif %}
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}")
{% endif %}

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    add_executable(example example.c)
    target_link_libraries(example PRIVATE {{ name }}::static)
{% if not embeds %}
    configure_file({{ name }}.weights {{ name }}.weights COPYONLY)
{% endif %}
endif()
