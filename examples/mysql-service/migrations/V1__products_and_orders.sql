CREATE TABLE products (
    name varchar(100) PRIMARY KEY,
    stock integer NOT NULL
);

CREATE TABLE orders (
    id bigint unsigned AUTO_INCREMENT PRIMARY KEY,
    product varchar(100) NOT NULL,
    quantity smallint unsigned NOT NULL,
    shipping enum('standard', 'express') NOT NULL,
    FOREIGN KEY (product) REFERENCES products (name)
);

INSERT INTO products VALUES ('tea', 10), ('coffee', 10);
