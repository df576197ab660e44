/* The ONNX reader and importer, and the passes. A net is told by its content, so only the seeds set this target apart.
 */
#include "test/fuzz/support/fuzz.h"

dpt_status fuzz(dpt_arena *arena, dpt_bytes input)
{
    return fuzz_compile(arena, input);
}
