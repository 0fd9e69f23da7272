"""The addons for a stock mitmdump or mitmweb."""
