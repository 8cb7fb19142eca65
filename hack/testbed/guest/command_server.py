"""This script runs in the guest, and executes one command for each connection.

A request is a line with a length, that many bytes of JSON with the arguments, and then the
command's input. The answer is JSON with the command's status and output. There is no
authentication, because only the cluster's private network leads here.
"""

import json
import os
import socket
import socketserver
import subprocess
import sys


class Handler(socketserver.StreamRequestHandler):
    rbufsize = 0  # The command's input must stay in the socket, so nothing is buffered.

    def handle(self) -> None:
        size = int(self.rfile.readline())
        argv = json.loads(self.request.recv(size, socket.MSG_WAITALL))
        # The output goes to files, because a command's background children would hold pipes open.
        with (
            open(os.memfd_create("stdout"), "r+", errors="replace") as stdout,
            open(os.memfd_create("stderr"), "r+", errors="replace") as stderr,
        ):
            try:
                child = subprocess.Popen(argv, stdin=self.request, stdout=stdout, stderr=stderr)
                status = child.wait()
            except OSError as error:
                stderr.write(f"{error}\n")
                status = 127
            stdout.seek(0)
            stderr.seek(0)
            answer = json.dumps([status, stdout.read(), stderr.read()])
        # Closing the socket with input still unread would reset the connection.
        while self.request.recv(65536):
            pass
        self.request.sendall(answer.encode())


if __name__ == "__main__":
    socketserver.ThreadingTCPServer.allow_reuse_address = True
    socketserver.ThreadingTCPServer.daemon_threads = True
    socketserver.ThreadingTCPServer.request_queue_size = 128
    socketserver.ThreadingTCPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
