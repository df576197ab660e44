/* Puts the kernels' shared variables in one range, for include/cuda_runtime.h. */
SECTIONS {
    .noinit (NOLOAD) : ALIGN(16) {
        HIDDEN(double_shared_begin = .);
        *(.noinit .noinit.*)
        HIDDEN(double_shared_end = .);
    }
} INSERT AFTER .bss;
