"""The views that change the project. A read-only server has none of them."""

from forerun.web.designer import view
from forerun.web.site import View

ACTING: list[View] = [view.VIEW]
