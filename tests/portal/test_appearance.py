"""Every kind of page, in Chromium: accessible, and no wider than its screen."""

from tests.portal.showcase import tour
from tests.support.tools import require_node_package

AUDIT = """async (rules) => {
  const { violations } = await axe.run({ resultTypes: ["violations"], ...rules });
  const found = violations.map((each) => `${each.id}: ${each.nodes[0].html}`);
  return document.documentElement.scrollWidth > innerWidth ? [...found, "too wide"] : found;
}"""
# All else is the same in both looks, and the whole audit is slow.
BY_LOOK = {"runOnly": ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]}


async def test_axe_finds_nothing(site, browser):
    axe = (require_node_package("axe-core") / "axe.min.js").read_text()
    await site.start()
    page, found = await browser.new_page(), {}
    async for name in tour(site, page):
        await page.evaluate(axe)
        for width, scheme, rules in [(390, "dark", BY_LOOK), (1280, "light", {})]:
            await page.set_viewport_size({"width": width, "height": 800})
            await page.emulate_media(color_scheme=scheme)
            found[name, scheme] = await page.evaluate(AUDIT, rules)
    assert found
    assert {look: faults for look, faults in found.items() if faults} == {}
