"""Says what an operator can do when the sandbox does not work, for the kind of host this is."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")
_APPARMOR_RESTRICTION = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"

UNCONFINED = (
    'To run commands unconfined, with all the gateway\'s access, set mode = "off" under [sandbox], '
    'or pass Sandbox("off").'
)


def remedy() -> str:
    """One or two sentences on how to get a working sandbox here."""
    if sys.platform != "linux":
        system = "macOS" if sys.platform == "darwin" else "this system"
        return f"On {system}, run the gateway in a Linux container or virtual machine."
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return (
            "In Kubernetes, Landlock needs a node with Linux 5.13 or later. Bubblewrap needs "
            "hostUsers: false, procMount: Unmasked, and Unconfined seccomp and AppArmor profiles."
        )
    if any(map(os.path.exists, _CONTAINER_MARKS)):
        return (
            "In Docker, Landlock needs Docker 23 and Linux 5.13 or later. Bubblewrap must be in "
            "the image and needs --security-opt for seccomp=unconfined, apparmor=unconfined "
            "and systempaths=unconfined."
        )
    if not shutil.which("bwrap"):
        return "Install bubblewrap, for example with `apt install bubblewrap`."
    if _read(_APPARMOR_RESTRICTION) == "1":
        return (
            "Ubuntu's AppArmor keeps bubblewrap from making namespaces. Install apparmor-profiles, "
            "copy /usr/share/apparmor/extra-profiles/bwrap-userns-restrict to /etc/apparmor.d, "
            "and run `systemctl reload apparmor`."
        )
    if "INVOCATION_ID" in os.environ:
        return (
            "Under systemd, use the settings of manifests/threadgate.service: RestrictNamespaces, "
            "RestrictSUIDSGID and ProtectKernelTunables each stop bubblewrap."
        )
    return (
        "Allow user namespaces: the sysctl user.max_user_namespaces must be above 0, and "
        "kernel.unprivileged_userns_clone must be 1 where it exists."
    )


def _read(path: str) -> str | None:
    with suppress(OSError):
        return Path(path).read_text().strip()
    return None
