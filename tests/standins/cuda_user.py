"""A process that really is on a GPU. It needs only NVIDIA's driver.

It takes a GiB of each GPU that it may see, and prints what the driver says of them. Then it
waits, or runs the Python script that its arguments name.
"""

import ctypes
import json
import runpy
import sys
import time
import uuid

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def _take_gpus():
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(function, *arguments):
        if status := getattr(cuda, function)(*arguments):
            sys.exit(f"{function} failed with status {status}")

    def ask(function, kind, *arguments):
        answer = kind()
        call(function, ctypes.byref(answer), *arguments)
        return answer

    call("cuInit", 0)
    for index in range(ask("cuDeviceGetCount", ctypes.c_int).value):
        gpu = ask("cuDeviceGet", ctypes.c_int, index)
        call("cuCtxSetCurrent", ask("cuDevicePrimaryCtxRetain", ctypes.c_void_p, gpu))
        ask("cuMemAlloc_v2", ctypes.c_uint64, ctypes.c_size_t(2**30))
        major, minor = (
            ask("cuDeviceGetAttribute", ctypes.c_int, attribute, gpu).value
            for attribute in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        )
        yield {
            "id": f"GPU-{uuid.UUID(bytes=ask('cuDeviceGetUuid', ctypes.c_char * 16, gpu).raw)}",
            "name": ask("cuDeviceGetName", ctypes.c_char * 256, 256, gpu).value.decode(),
            "architecture": f"sm_{major}{minor}",
            "memory_gib": ask("cuDeviceTotalMem_v2", ctypes.c_size_t, gpu).value / 2**30,
        }


if __name__ == "__main__":
    print(json.dumps(list(_take_gpus())), flush=True)
    if script := sys.argv[1:]:
        sys.argv = script
        runpy.run_path(script[0], run_name="__main__")
    else:
        time.sleep(600)
