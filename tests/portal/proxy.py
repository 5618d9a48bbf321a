"""nginx on loopback, with the docs' own location block, ending TLS in front of the portal."""

import asyncio
import socket

from tests.portal.visitor import documented
from tests.support.site import until
from tests.support.tools import require_program

CONFIG = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    server {
        listen 127.0.0.1:PORT ssl reuseport;
        ssl_certificate nginx.pem; ssl_certificate_key nginx.pem;
        LOCATION
    }
}
"""


async def spawn_behind_nginx(site, upstream_path):
    nginx = require_program("nginx")
    # The daemon needs the port before nginx can start. Bound, it stays ours and takes no traffic.
    reserved = site.closing.enter_context(socket.socket())
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    reserved.bind(("127.0.0.1", 0))
    port = reserved.getsockname()[1]
    site.configure(api={"public_url": f"https://127.0.0.1:{port}/webhooks"})
    await site.spawn()

    location = documented("nginx").replace("http://127.0.0.1:9471", site.api_url + upstream_path)
    config = site.folder / "nginx.conf"
    config.write_text(CONFIG.replace("PORT", str(port)).replace("LOCATION", location))
    certificate = site.ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    certificate.write_to_path(site.folder / "nginx.pem")
    process = await asyncio.create_subprocess_exec(
        nginx, "-p", site.folder, "-c", config, "-e", "stderr"
    )
    site.closing.push_async_callback(process.wait)
    site.closing.callback(process.kill)
    await until((site.folder / "nginx.pid").exists, 30)  # written once it listens
