"""Controls the addresses that one process resolves `HOST_NAME` to, without DNS."""

from harness.system import find_program

HOST_NAME = "replicas.invalid"


class HostsFile:
    """An /etc/hosts for one process."""

    def __init__(self, directory):
        self.path, self.nsswitch_file = directory / "hosts", directory / "nsswitch.conf"
        self.path.touch()
        self.nsswitch_file.write_text("hosts: files\n")

    def set_addresses(self, *addresses):
        # The bind mount references this inode, so overwrite it in place, with one fixed-length write.
        with self.path.open("r+") as file:
            file.write("".join(f"{address} {HOST_NAME}\n" for address in addresses).ljust(200, "\n"))

    def mount_into(self, hub):
        mounts = ["--ro-bind", self.path, "/etc/hosts", "--ro-bind", self.nsswitch_file, "/etc/nsswitch.conf"]
        hub.command = [find_program("bwrap"), "--die-with-parent", "--dev-bind", "/", "/", *mounts, *hub.command]
        hub.settings["RESOLV_MULTI"] = "on"  # Otherwise glibc may stop at the first line that matches.
