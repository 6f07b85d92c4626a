"""mpirun needs the loopback interface, which a bare container or virtual machine may leave down."""

import ctypes
import fcntl
import socket
import struct

GET_FLAGS, SET_FLAGS = 0x8913, 0x8914
IS_UP = 1
NEW_NETWORK = 0x40000000
# Linux's struct ifreq, with a name and flags.
REQUEST = struct.Struct("16sH22x")


def loopback_flags(call: int, flags: int = 0) -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as handle:
        return int(REQUEST.unpack(fcntl.ioctl(handle, call, REQUEST.pack(b"lo", flags)))[1])


def provide_loopback() -> None:
    """If it is down, gives this process a network of its own. The host's stays as it is.

    Only root may do that. For other users the doctor reports the interface, with the remedy.
    """
    try:
        if loopback_flags(GET_FLAGS) & IS_UP or ctypes.CDLL(None).unshare(NEW_NETWORK) != 0:
            return
        loopback_flags(SET_FLAGS, loopback_flags(GET_FLAGS) | IS_UP)
    except OSError:
        return
    print("The host's loopback interface is down, so the checks run in a network of their own.")
