"""nginx echoes each request's path, and how many its connection has carried."""

from soak.load import debug_under_load, free_port, serving

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    keepalive_requests 100000000;
    server {
        listen 127.0.0.1:PORT;
        return 200 "$uri $connection_requests\\n";
    }
}
"""


def run(rig):
    port, file = free_port(), rig.folder / "nginx.conf"
    file.write_text(CONFIGURATION.replace("PORT", str(port)))
    argv = ["/usr/sbin/nginx", "-p", rig.folder, "-c", file, "-e", "stderr"]
    with serving(argv, (rig.folder / "nginx.pid").exists) as nginx:
        yield from debug_under_load(rig, nginx.pid, "ngx_http_process_request", port, exchange)


def exchange(stream, number):
    stream.write(b"GET /%d HTTP/1.1\r\nHost: localhost\r\n\r\n" % number)
    stream.flush()
    status, *_ = iter(lambda: stream.readline().strip(), b"")
    return (status, stream.readline()) == (b"HTTP/1.1 200 OK", b"/%d %d\n" % (number, number))
