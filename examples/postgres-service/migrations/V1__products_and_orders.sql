CREATE TYPE shipping AS ENUM ('standard', 'express');

CREATE TABLE products (
    name text PRIMARY KEY,
    stock integer NOT NULL
);

CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    product text NOT NULL REFERENCES products,
    quantity integer NOT NULL,
    shipping shipping NOT NULL
);

INSERT INTO products VALUES ('tea', 10), ('coffee', 10);
