CREATE TABLE orders (id integer PRIMARY KEY, status text NOT NULL);
CREATE TABLE refunds (order_id integer PRIMARY KEY REFERENCES orders);
INSERT INTO orders VALUES (7, 'paid'), (1042, 'shipped'), (2001, 'paid');
