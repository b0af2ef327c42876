/* The part of HIP's run-time compiler that hmem calls. README.md gives the sources.
 * Up to ROCm 6 libamdhip64 exports it. ROCm 7 has it only in libhiprtc.so.7. */
#pragma once

#include <stddef.h>

typedef struct _hiprtcProgram *hiprtcProgram;

typedef enum { HIPRTC_SUCCESS = 0, HIPRTC_ERROR_COMPILATION = 6 } hiprtcResult;

const char *hiprtcGetErrorString(hiprtcResult code);
hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *source, const char *name,
                                 int header_count, const char **headers, const char **header_names);
hiprtcResult hiprtcDestroyProgram(hiprtcProgram *program);
/* Given --offload-arch=TARGET, this needs no GPU. ROCm 6.3 crashes on a target that it does not
 * know, so give it only what the same installation's HIP reported. */
hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int option_count, const char **options);
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t *len);
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char *log);
hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *len);
hiprtcResult hiprtcGetCode(hiprtcProgram program, char *code);
