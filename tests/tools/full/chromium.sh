# shellcheck shell=bash
# A browser for audit's page, a font for it, and pdftotext to read what it prints.
install_tool() {
    need chromium fonts-dejavu-core poppler-utils
}
