"""The pages of attempts and deliveries."""

from aiohttp import web

from dispatcher.manage import requests
from dispatcher.web.portal.endpoint_pages import endpoint_page
from dispatcher.web.portal.visit import Visit


async def attempts(visit: Visit) -> web.Response:
    query = visit.query(requests.AttemptQuery)
    found = await visit.manager.deliveries.find_attempts(visit.caller, visit.id, query)
    return await endpoint_page(visit, "attempts", found=found, query=query)


async def deliveries(visit: Visit) -> web.Response:
    query = visit.query(requests.DeliveryQuery)
    found = await visit.manager.deliveries.find(visit.caller, visit.id, query)
    return await endpoint_page(visit, "deliveries", found=found, query=query)


async def delivery(visit: Visit) -> web.Response:
    found = await visit.manager.deliveries.get(visit.caller, visit.id)
    endpoint = await visit.manager.endpoints.get(visit.caller, found.webhook_id)
    return visit.page("delivery", delivery=found, endpoint=endpoint)


async def body(visit: Visit) -> web.Response:
    found = await visit.manager.deliveries.get(visit.caller, visit.id)
    headers = {"Content-Disposition": f'attachment; filename="delivery-{found.id}.json"'}
    return web.Response(text=found.body, content_type="application/json", headers=headers)
