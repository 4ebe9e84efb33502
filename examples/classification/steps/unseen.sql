from documents
where id % 2 = 1
