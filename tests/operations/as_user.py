"""``as_user.py UID COMMAND WORD...``: run the dispatcher's command line as another user.

Python may live where that user cannot go, so its folders are reached through open descriptors.
"""

import os
import sys

from dispatcher.cli import main


def reachable(folder):
    return f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}" if os.path.isdir(folder) else folder


sys.path[:] = map(reachable, sys.path)
for module in list(sys.modules.values()):
    if isinstance(folders := getattr(module, "__path__", None), list):
        folders[:] = map(reachable, folders)

uid = int(sys.argv[1])
os.setgroups([])
os.setgid(uid)
os.setuid(uid)
main(sys.argv[3:], "dispatcher")
