/* Keeps a candidate's initialisers from running as it loads, which is before its process is confined. */
SECTIONS {
  .kt_initialisers : {
    HIDDEN(__kt_first_initialiser = .);
    KEEP(*(.init_array .init_array.* .ctors .ctors.*))
    HIDDEN(__kt_initialisers_end = .);
  }
}
INSERT AFTER .data;
