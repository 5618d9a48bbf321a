"""From a row in the outbox to a recorded attempt. ``engine.Engine`` joins the parts."""
