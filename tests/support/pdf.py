"""A minimal PDF writer, independent of the renderer."""

A4_PAGE = "/MediaBox[0 0 595 842]"


def make_pdf(*page_contents, page_attributes=A4_PAGE, trailer=""):
    """Return a PDF with one page for each content stream in `page_contents`. /F is Helvetica."""
    page_references = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(page_contents)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(page_contents)}/Kids[{page_references}]>>",
    ]
    resources = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    for content in page_contents:
        contents = f"/Contents {len(objects) + 2} 0 R"
        objects.append(f"<</Type/Page/Parent 2 0 R{page_attributes}{resources}{contents}>>")
        objects.append(f"<</Length {len(content)}>>\nstream\n{content}\nendstream")
    body, table = "%PDF-1.5\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, text in enumerate(objects, start=1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{text}\nendobj\n"
    ending = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(body)}"
    return f"{body}{table}{ending}\n%%EOF\n".encode()
